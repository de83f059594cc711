"""The exceptions, one for each kind of failure that the library reports."""


class Error(Exception):
    """Any failure of oncejit. The message names the thing, the cause and the fix."""


class InvalidArgumentError(Error, ValueError, TypeError):
    """An array, option, parameter or launch argument has the wrong value or type."""


class TemplateError(Error, ValueError):
    """A template's declarations or includes are wrong."""


class CompileError(Error, RuntimeError):
    """The compiler refused the code. The message holds its diagnostics."""


class UnavailableError(Error, RuntimeError):
    """This machine has no such compiler, driver or device."""


class DeviceError(Error, RuntimeError):
    """The driver, or the emulator, reported a failure."""


class FrozenError(Error, RuntimeError):
    """The request needs a compile, and the engine is frozen."""


class StormError(Error, RuntimeError):
    """A strict engine met a run of near-identical templates."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class DamagedError(Error, OSError):
    """Stored bytes are not what oncejit wrote."""
