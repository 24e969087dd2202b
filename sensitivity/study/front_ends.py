"""The one place that knows which library a study's models are written in."""

from priors.model import FrontEnd
from priors.numpyro_model import front_end
from priors.numpyro_model.angles import with_radii as with_radii
from priors.numpyro_model.stand_in import stand_in as stand_in

FRONT_END: FrontEnd = front_end
