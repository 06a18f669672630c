from hypothesis import settings

from tensortach.base.optional import disable_telemetry

disable_telemetry()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
