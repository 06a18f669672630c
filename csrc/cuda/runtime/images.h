/* The compiled kernels, one fat binary for each file of cuda/kernels/. cmake/cuda.cmake writes the
 * definitions. */
#ifndef TACH_CUDA_IMAGES_H
#define TACH_CUDA_IMAGES_H

#define TACH_CUDA_MAX_IMAGES 64

typedef struct {
    const char *name; /* the file's, without .cu */
    const unsigned char *begin, *end;
} tach_cuda_image;

/* The list ends with a NULL name. In a build without CUDA it is empty. */
extern const tach_cuda_image tach_cuda_images[TACH_CUDA_MAX_IMAGES];

/* What the kernels were compiled with and for. Every build also holds PTX for sm_80 and later. */
typedef struct {
    int toolkit;              /* numbered as the driver is: 12080 is CUDA 12.8 */
    const int *architectures; /* those with machine code, such as 90 for sm_90; it ends with 0 */
} tach_cuda_build;

extern const tach_cuda_build tach_cuda_this_build;

#endif
