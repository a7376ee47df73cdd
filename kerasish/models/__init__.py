"""Models: functional, sequential and subclassed."""

from kerasish.models.model import Model
from kerasish.models.network import Network
from kerasish.models.sequential import Sequential
