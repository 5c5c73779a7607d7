"""Plain data in, matplotlib figures out. Nothing here measures anything."""
