#define GAIN 0.5f
