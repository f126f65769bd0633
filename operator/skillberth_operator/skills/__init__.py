"""Admits Skills, expands SkillPacks and collects the bundles that nothing names."""
