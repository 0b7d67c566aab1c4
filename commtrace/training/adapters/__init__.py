"""Changes to how a layer is trained that hold for any block: each takes a layer's parts and gives others."""
