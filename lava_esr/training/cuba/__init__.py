"""What the designs on chains of CUBA layers share: their recipe, fast kernels, learner and readout."""
