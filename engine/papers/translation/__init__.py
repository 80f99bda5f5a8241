"""The translation-switch paper: picking a feature, discovering others, and the switch criterion."""
