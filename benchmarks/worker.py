"""A contender's process: it runs the jobs that arrive on standard input, and answers on standard output."""

import os
import pickle
import sys
import traceback
from time import perf_counter

# Neither NumPy nor a framework has been imported yet.
STARTED = perf_counter()


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a job prints must not mix with the answers.
    while sys.stdin.buffer.peek():
        job, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = None, job(*arguments)
        except Exception:
            answer = traceback.format_exc(), None
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
