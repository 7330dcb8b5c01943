name: f1_macro
