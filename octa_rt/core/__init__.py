"""What every other part builds on: arrays, boxes, errors, settings, the job and its memory."""
