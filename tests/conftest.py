import signal

# A shell starts background jobs with Ctrl-C ignored, and the tests of interrupts and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
