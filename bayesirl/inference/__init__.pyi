from .calibration import calibrate as calibrate
from .paper.e_step import Evidence as Evidence
from .paper.e_step import corrected as corrected
from .paper.e_step import mean_field as mean_field
from .paper.guide import InverseGaussian as InverseGaussian
from .paper.guide import mean_field_guide as mean_field_guide
from .paper.guide import reliability_model as reliability_model
