builtin: wine
