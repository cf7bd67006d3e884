surroundings_sources = []
