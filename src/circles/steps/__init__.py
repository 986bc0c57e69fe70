"""What each stage computes, in memory. The workflow and the Python API both call these."""
