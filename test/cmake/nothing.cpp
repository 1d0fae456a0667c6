// Gives a target a source.
