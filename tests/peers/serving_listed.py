LISTED = {}
