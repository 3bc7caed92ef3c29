def expected(x):
    return {"y": x + x[-1] + 2}
