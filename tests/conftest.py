import os
import signal

# A shell starts background jobs with Ctrl-C ignored, and nohup ignores hang-ups.
# The tests of interrupts and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# As the command sets them: TensorFlow is then quick and quiet, and rounds here as it does in a worker.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
