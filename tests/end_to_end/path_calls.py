"""Calls each function of the C library that takes a path, and prints the outcomes as JSON.

Arguments: a file and a directory. With none, the paths are null.
"""

import ctypes
import errno
import json
import os
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
FILE, DIRECTORY = [os.fsencode(path) for path in sys.argv[1:]] or [None, None]
CWD = -100
ROOM = 4096
OUT = ctypes.create_string_buffer(ROOM)
STAT_VERSION = 1 if os.uname().machine == "x86_64" else 0
UNTOUCHED = errno.EDOM

RETURN_NUMBERS = {
    "open open64 __open_2 __open64_2": (FILE, os.O_RDONLY),
    "openat openat64 __openat_2 __openat64_2": (CWD, FILE, os.O_RDONLY),
    "stat stat64 lstat lstat64": (FILE, OUT),
    "fstatat fstatat64": (CWD, FILE, OUT, 0),
    "statx": (CWD, FILE, 0, 0, OUT),
    "__xstat __xstat64 __lxstat __lxstat64": (STAT_VERSION, FILE, OUT),
    "__fxstatat __fxstatat64": (STAT_VERSION, CWD, FILE, OUT, 0),
    "access eaccess euidaccess": (FILE, os.R_OK),
    "faccessat": (CWD, FILE, os.R_OK, 0),
    "readlink __readlink_chk": (FILE, OUT, ROOM, ROOM),
    "readlinkat __readlinkat_chk": (CWD, FILE, OUT, ROOM, ROOM),
    "getxattr lgetxattr": (FILE, b"user.none", OUT, ROOM),
    "listxattr llistxattr": (FILE, OUT, ROOM),
    "glob glob64": (FILE, 0, None, OUT),
    "chdir": (DIRECTORY,),
}
RETURN_TEXT = {"realpath __realpath_chk": (FILE, OUT, ROOM), "canonicalize_file_name": (FILE,)}
LIBC.tmpfile.restype = ctypes.c_void_p
RETURN_POINTERS = {name: (FILE, b"r", ctypes.c_void_p(LIBC.tmpfile())) for name in ("freopen", "freopen64")}
RETURN_POINTERS["fopen fopen64"] = (FILE, b"r")
if DIRECTORY is not None:  # The C library's own would crash.
    RETURN_POINTERS["opendir"] = (DIRECTORY,)
    RETURN_NUMBERS["scandir scandir64"] = (DIRECTORY, OUT, None, None)


def outcomes(table, result_type, describe=lambda result: result):
    for names, arguments in table.items():
        for name in names.split():
            function = getattr(LIBC, name)
            function.restype = result_type
            ctypes.set_errno(UNTOUCHED)
            yield name, [describe(function(*arguments)), errno.errorcode.get(ctypes.get_errno())]


print(json.dumps(dict([*outcomes(RETURN_TEXT, ctypes.c_char_p, lambda text: text and text.decode()),
                       *outcomes(RETURN_POINTERS, ctypes.c_void_p, bool),
                       *outcomes(RETURN_NUMBERS, ctypes.c_int)])))
