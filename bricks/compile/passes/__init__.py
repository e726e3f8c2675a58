"""The passes from a graph to a simpler graph, and the rewrite rules that they apply."""
