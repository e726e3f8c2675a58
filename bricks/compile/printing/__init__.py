"""The one kernel printer. Each back end adds its dialect: how the elements of a row are shared among lanes."""
