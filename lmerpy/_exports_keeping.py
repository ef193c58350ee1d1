from lmerpy.errors import SavedFitError
from lmerpy.report.augment import augment
from lmerpy.report.glance import glance
from lmerpy.report.model_table import model_table
from lmerpy.report.tidy import tidy
from lmerpy.storage.files import load, save

__all__ = ["SavedFitError", "augment", "glance", "load", "model_table", "save", "tidy"]
