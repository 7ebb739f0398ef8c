"""One module for each family that `formula.families.FAMILIES` lists."""
