"""What the Python of docs/tuning.md takes for granted."""

import oncejit

scale = oncejit.load("scale.cu")
