"""What every model is: learning, saving, and assembly from settings. It names no learner and no method."""
