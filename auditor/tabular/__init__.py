"""What the columns of a table do in a model: shares of a gap, partial dependence and rules."""
