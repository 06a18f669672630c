/* The compiled kernels, one fat binary for each file of cuda/kernels/. cmake/cuda.cmake writes the
 * definitions. */
#ifndef TACH_CUDA_IMAGES_H
#define TACH_CUDA_IMAGES_H

#define TACH_CUDA_MAX_IMAGES 64

typedef struct {
    const char *name; /* the file's, without .cu */
    const unsigned char *begin, *end;
} tach_cuda_image;

/* It ends with a NULL name, which is all that a build without CUDA has. */
extern const tach_cuda_image tach_cuda_images[TACH_CUDA_MAX_IMAGES];
extern const int tach_cuda_toolkit_major;

#endif
