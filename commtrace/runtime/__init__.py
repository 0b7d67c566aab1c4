"""What every layer needs: errors, units, safe file access, progress, compilation and the executor."""
