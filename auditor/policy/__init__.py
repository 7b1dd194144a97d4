"""What the policy makes of the results: limits, blockers and waivers."""
