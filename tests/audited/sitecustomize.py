"""With this folder on PYTHONPATH, each job notes the files that it reads in `results/`, after the name of its log."""

import sys


def note_reads(event, details):
    if event == "open" and details[1] == "r" and str(details[0]).startswith("results/") and "--log" in sys.argv:
        with open("reads.txt", "a") as reads:
            reads.write(f"{sys.argv[sys.argv.index('--log') + 1]} {details[0]}\n")


sys.addaudithook(note_reads)
