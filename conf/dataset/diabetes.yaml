builtin: diabetes
