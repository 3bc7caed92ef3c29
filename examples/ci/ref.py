def scale(x, bias):
    return 0.5 * x + bias
