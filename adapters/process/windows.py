"""Ending a process tree on Windows."""

import ctypes
import errno
import struct
from collections.abc import Sequence

BATCH_SYNTAX = frozenset('&|<>^%!"\r\n')

_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000
_SET_QUOTA_AND_TERMINATE = 0x0101


class Family:
    """A job object, which Windows empties when its handle closes, even if the bridge is killed."""

    def __init__(self, pid: int) -> None:
        kernel = self._kernel = ctypes.WinDLL("kernel32")  # type: ignore[attr-defined, unused-ignore]
        kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = ctypes.c_void_p
        job = self._job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with only LimitFlags set.
        limits = struct.pack("qqINNINII6Q4N", 0, 0, _KILL_ON_JOB_CLOSE, *[0] * 16)
        process = ctypes.c_void_p(kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
        kernel.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, limits, len(limits))
        kernel.AssignProcessToJobObject(job, process)
        kernel.CloseHandle(process)

    @staticmethod
    def check(program: str, arguments: Sequence[str]) -> None:
        """cmd.exe reads a launcher's arguments again, and no quoting survives every launcher."""
        if program.lower().endswith((".cmd", ".bat")) and BATCH_SYNTAX.intersection("".join(arguments)):
            raise OSError(
                errno.EINVAL,
                'a .cmd launcher would misread an argument with one of & | < > ^ % ! " in it; '
                "start the program behind the launcher instead",
            )

    def survey(self) -> None:
        """The job knows its members."""

    def end(self, grace: float) -> None:
        if self._job:
            self._kernel.CloseHandle(self._job)
            self._job = ctypes.c_void_p()
