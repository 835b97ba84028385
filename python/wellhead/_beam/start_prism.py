"""Becomes the program that its arguments name, after the id of the process that has started it.

Ctrl-C goes to a whole group of processes, and would end Prism before the job has finished its work.
So Prism gets a group of its own, and is killed when its parent ends in any way.
"""

import ctypes
import os
import signal
import sys

_SET_SIGNAL_AT_PARENTS_DEATH = 1

if __name__ == "__main__":
    os.setpgid(0, 0)
    ctypes.CDLL(None).prctl(_SET_SIGNAL_AT_PARENTS_DEATH, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() == int(sys.argv[1]):
        os.execv(sys.argv[2], sys.argv[2:])
