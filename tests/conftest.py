import signal

# A shell starts background jobs with Ctrl-C ignored, and nohup ignores hang-ups.
# The tests of interrupts and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
