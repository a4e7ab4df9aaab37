from .exporting import Export as Export
from .exporting import export as export
from .python_control import as_system as as_system
from .python_control import from_state_space as from_state_space
