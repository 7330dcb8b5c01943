builtin: boston
