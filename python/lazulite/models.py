"""Model definitions, with torchvision's and Hugging Face's parameter names."""

from lazulite._core.models import *
