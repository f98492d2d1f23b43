from upsweep.ir.errors import CaptureError as CaptureError  # until its importers have moved
