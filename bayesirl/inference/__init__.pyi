from .calibration import calibrate as calibrate
from .e_step import Evidence as Evidence
from .e_step import corrected as corrected
from .e_step import mean_field as mean_field
from .guide import InverseGaussian as InverseGaussian
from .guide import mean_field_guide as mean_field_guide
from .guide import reliability_model as reliability_model
