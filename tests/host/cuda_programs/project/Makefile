# Separate compilation, with no flag that is there for ptxscope.
test: program
	./program

program: main.o scale.o
	nvcc $^ -o $@

%.o: %.cu
	nvcc -dc $< -o $@
