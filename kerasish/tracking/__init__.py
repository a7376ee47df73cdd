"""Who owns which state. `docs/subclassing.md` gives the rules."""

from kerasish.tracking import layer_utils
from kerasish.tracking.containers import List, Mapping
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import no_dependency
