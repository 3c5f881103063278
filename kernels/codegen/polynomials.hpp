// Written by scripts/fit_polynomials.py. Coefficients rise in degree; errors are relative, before rounding.
#pragma once

#include <array>
#include <cstdint>

namespace fxfarm::kernels::codegen::fitted {

/// exp(r) = 1 + r + r^2 P(r), for |r| <= log(2) / 2. Errors: 1.4e-08, 3.0e-19.
inline constexpr std::array exp_float32{0.4999999701976776, 0.16666541993618011, 0.041667498648166656,
                                        0.008366712369024754, 0.001386507647112012};
inline constexpr std::array exp_float64{0.5,
                                        0.16666666666666677,
                                        0.04166666666666661,
                                        0.008333333333321416,
                                        0.0013888888888923857,
                                        0.00019841269886693825,
                                        2.4801587237449824e-05,
                                        2.7557243608368626e-06,
                                        2.7557352864439817e-07,
                                        2.5109257562478425e-08,
                                        2.0889554189662303e-09};

/// log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2), for |s| <= 3 - sqrt(8). Errors: 8.2e-10, 1.3e-18.
inline constexpr std::array log_float32{0.6666677594184875, 0.39977559447288513, 0.29871901869773865};
inline constexpr std::array log_float64{0.6666666666666735,  0.39999999999408814, 0.2857142874388986,
                                        0.22222198401350646, 0.18183574086443857, 0.15313781231203688,
                                        0.14798828177068654};

/// erf(a) = -expm1(a P(a) - a), for a from 0 to 4 (float32) or 6 (float64). Errors: 1.2e-08, 3.6e-17.
inline constexpr std::array erf_float32{-0.12837918102741241,  -0.6366190314292908,     -0.10278128832578659,
                                        0.01916729100048542,   0.00013116026821080595,  -0.0016346363117918372,
                                        0.0006132847047410905, -0.00011162127339048311, 8.519805305695627e-06};
inline constexpr std::array erf_float64{
    -0.12837916709551253,    -0.636619772367595,     -0.10277260330110147,    0.01912844698829202,
    0.00020919491226679355,  -0.0016962081065628304, 0.0005901346132149549,   -2.5912194657052933e-05,
    -6.440060204832792e-05,  2.9537022109753476e-05, -3.1118957552146633e-06, -3.200349604946079e-06,
    2.099148825344965e-06,   -6.158439165936366e-07, 3.7974004638548586e-08,  5.3586517680491874e-08,
    -3.0130228234394205e-08, 9.488586716929643e-09,  -2.073162576435108e-09,  3.2733074375683724e-10,
    -3.696744667032697e-11,  2.846613464684546e-12,  -1.3422590070916498e-13, 2.9271953913872888e-15};

/// sin(r) = r + r^3 P(r^2), for |r| <= pi / 4. Errors: 4.0e-09, 3.8e-18.
inline constexpr std::array sin_float32{-0.16666655242443085, 0.008332188241183758, -0.00019518073531799018};
inline constexpr std::array sin_float64{-0.1666666666666663,   0.00833333333332189,     -0.00019841269829420796,
                                        2.755731356577254e-06, -2.5050739331272786e-08, 1.5895751244424334e-10};

/// cos(r) = 1 + r^2 P(r^2), for |r| <= pi / 4. Errors: 1.2e-10, 6.2e-20.
inline constexpr std::array cos_float32{-0.5, 0.04166664555668831, -0.0013887309469282627, 2.4432338250335306e-05};
inline constexpr std::array cos_float64{-0.5,
                                        0.04166666666666659,
                                        -0.0013888888888872316,
                                        2.4801587288435103e-05,
                                        -2.755731406843449e-07,
                                        2.087568674283369e-09,
                                        -1.1357845537976643e-11};

/// Constants as sums. Each part but the last is short, so that its product with a quotient is exact.
inline constexpr std::array ln2_float32{0.693145751953125, 1.428606765330187e-06};
inline constexpr std::array ln2_float64{0.6931471805601177, -1.7239444525614835e-13};
inline constexpr std::array half_pi_float32{1.5707963267341256, 6.077100506506192e-11};
inline constexpr std::array half_pi_float64{1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21,
                                            8.4784276603689e-32};

/// floor(2 / pi * 2^two_over_pi_bits), lowest word first.
inline constexpr int two_over_pi_bits = 1168;
inline constexpr std::array<std::uint64_t, 19> two_over_pi{
    0x5fb11f8d5d085603, 0x39f78a5292ea6bfb, 0xbac7ebe5f17b3d07, 0x3f669e5fea2d7527, 0x7ecf27cb09b74f46,
    0x118b5a0a6d1f6d36, 0x97ffde05980fef2f, 0x5f8bbdf9283b1ff8, 0xd639835339f49c84, 0x7026b45f7e413991,
    0x35f52ebb4484e99c, 0xeb1cb129a73ee882, 0x2eea09d1921cfe1d, 0x6e3a424dd2e00649, 0x63abdebbc561b724,
    0x95993c439041fe51, 0x57d1f534ddc0db62, 0x836e4e441529fc27, 0x000000000000a2f9};

}  // namespace fxfarm::kernels::codegen::fitted
