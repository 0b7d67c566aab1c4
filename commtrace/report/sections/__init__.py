"""One module for each section of the page of `report`. A section with nothing to show has no blocks."""
