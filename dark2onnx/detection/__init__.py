"""Pictures in, boxes out: detecting, drawing and scoring."""
