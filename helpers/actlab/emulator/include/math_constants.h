#pragma once

#define CUDART_INF_F __builtin_inff()
#define CUDART_NAN_F __builtin_nanf("")
#define CUDART_PI_F 3.141592654f
#define CUDART_L2E_F 1.442695041f
#define CUDART_SQRT_HALF_F 0.707106781f
#define CUDART_SQRT_2OPI_F 0.797884561f
#define CUDART_INF __builtin_inf()
#define CUDART_PI 3.1415926535897931
