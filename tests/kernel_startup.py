"""IPython runs this as each lesson's kernel starts."""

# By default the collector takes a tenth of the time, mostly to visit what torch has imported.
__import__("gc").set_threshold(100_000)
