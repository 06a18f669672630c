"""How anything is timed: the loop, the schedule of workers, the machine. It knows no model."""
