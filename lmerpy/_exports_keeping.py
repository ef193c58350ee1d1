from lmerpy.storage.archive import SavedFitError
from lmerpy.storage.files import load, save

__all__ = ["SavedFitError", "load", "save"]
