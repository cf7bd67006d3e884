// A library that can only be found through the RUNPATH of the program that loads it.
extern "C" int plugin_version() { return 1; }
