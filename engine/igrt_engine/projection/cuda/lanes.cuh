// What translated loops stand on: Python's tuples, numpy's arrays, and cpu/lanes.py with one lane to a thread.

template <class... T> struct Tuple {};
template <class T, class... R> struct Tuple<T, R...> { T first; Tuple<R...> rest; };
inline Tuple<> tuple() { return {}; }
template <class T, class... R> inline Tuple<T, R...> tuple(T first, R... rest) { return {first, tuple(rest...)}; }

template <int I, class... T> inline auto item(Tuple<T...> t) {
    if constexpr (I == 0) return t.first; else return item<I - 1>(t.rest);
}
template <class T, class... R> inline T item(Tuple<T, R...> t, int i) {
    if constexpr (sizeof...(R) == 0) return t.first; else return i == 0 ? t.first : item(t.rest, i - 1);
}

// Contiguous float32, with fewer than 2^31 elements.
template <int N> struct Array { float* data; int sizes[N]; };

template <int N> inline Array<N> array(Word address, const Word* sizes) {
    Array<N> a{(float*)address.address};
    for (int axis = 0; axis < N; ++axis) a.sizes[axis] = sizes[axis].whole;
    return a;
}
template <int N> inline int len(Array<N> a) { return a.sizes[0]; }
template <int N> inline int size(Array<N> a) {
    int count = 1;
    for (int axis = 0; axis < N; ++axis) count *= a.sizes[axis];
    return count;
}
template <int N, class... T> inline auto shape(Array<N> a, T... first) {
    if constexpr (sizeof...(T) == N) return tuple(first...); else return shape(a, first..., a.sizes[sizeof...(T)]);
}

template <int N> inline decltype(auto) item(Array<N> a, int i) {
    if constexpr (N == 1) return a.data[i];
    else {
        Array<N - 1> part;
        for (int axis = 1; axis < N; ++axis) part.sizes[axis - 1] = a.sizes[axis];
        part.data = a.data + i * size(part);
        return part;
    }
}
template <int I, int N> inline decltype(auto) item(Array<N> a) { return item(a, I); }

// A name keeps its first type, so that a float is never cut to an integer unnoticed.
template <class T> inline void assign(T& name, T value) { name = value; }

template <class A, class B> inline auto least(A a, B b) { return b < a ? b : a; }
template <class A, class B> inline auto most(A a, B b) { return b > a ? b : a; }
inline int rounded(float x) { return (int)rintf(x); }
inline int rounded_up(float x) { return (int)ceilf(x); }
inline int rounded_down(float x) { return (int)floorf(x); }

inline float ramp() { return 0.0f; }
inline float larger(float a, float b) { return a > b ? a : b; }
inline float smaller(float a, float b) { return a < b ? a : b; }
inline float below(float a, float b) { return a < b; }
inline float truncated(float x) { return truncf(x); }
inline float root(float x) { return sqrtf(x); }
inline float lane(float x, int) { return x; }
inline float total(float x) { return x; }
inline float load(Array<1> row, int at) { return FETCH(row.data + at); }
inline void store(Array<1> row, int at, float x) { row.data[at] = x; }

template <class Cell> inline float between_rays(Array<1> values, Cell cell) {
    const float *upper = values.data + item<0>(cell), *lower = values.data + item<1>(cell);
    float down = item<2>(cell), across = item<3>(cell), before = FETCH(upper) * (1 - down) + FETCH(lower) * down;
    return across > 0 ? before + (FETCH(upper + 1) * (1 - down) + FETCH(lower + 1) * down - before) * across : before;
}

inline auto corners(Array<2> image, float i, float j, float) {
    const float *near = image.data + (int)j * image.sizes[1] + (int)i, *far = near + image.sizes[1];
    return tuple(FETCH(near), FETCH(near + 1), FETCH(far), FETCH(far + 1));
}
inline auto corners(Array<3> volume, float i, float j, float k) {
    int columns = volume.sizes[2], plane = volume.sizes[0] > 1 ? volume.sizes[1] * columns : 0;
    const float *low = volume.data + (int)k * plane + (int)j * columns + (int)i, *high = low + plane;
    return tuple(FETCH(low), FETCH(low + 1), FETCH(low + columns), FETCH(low + columns + 1),
                 FETCH(high), FETCH(high + 1), FETCH(high + columns), FETCH(high + columns + 1));
}

// array[i : i + 1]
template <int N> inline Array<N> one_of(Array<N> a, int i) {
    a.sizes[0] = 1;
    a.data += i * size(a);
    return a;
}
