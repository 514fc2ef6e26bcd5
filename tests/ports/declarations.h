/* As much of the C library as the kernels use. */
#pragma once
#include <stddef.h>

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define OF_ONE(name) double name(double); float name##f(float);
OF_ONE(fabs) OF_ONE(sqrt) OF_ONE(floor) OF_ONE(rint) OF_ONE(tanh) OF_ONE(exp) OF_ONE(log) OF_ONE(log1p)
OF_ONE(expm1) OF_ONE(exp2) OF_ONE(log2) OF_ONE(erf) OF_ONE(erfc) OF_ONE(sin) OF_ONE(cos)
double pow(double, double), fmod(double, double);
float powf(float, float), fmodf(float, float);
void *memcpy(void *, const void *, size_t), *memset(void *, int, size_t);
void *memchr(const void *, int, size_t);
int memcmp(const void *, const void *, size_t);
typedef struct { unsigned long control, status; } fenv_t;
int fegetenv(fenv_t *), fesetenv(const fenv_t *);
